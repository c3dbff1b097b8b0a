import asyncio
import threading
from datetime import timedelta

import pytest

from pipekit import DataError, Pipeline, PipelineError, StageError, expr, pure
from pipekit.io import fetch, read_csv
from pipekit.stages import (
    convert,
    each,
    fallback,
    fork,
    lowercase,
    parallel,
    pluck,
    recover,
    retry,
    strip,
    timeout,
    to_float,
    truncate,
    unpack,
    where,
)
from pipekit.testing import check

VERBS = {
    "call": lambda p, value: p(value),
    "call_async": lambda p, value: asyncio.run(p.call_async(value)),
    "stream": lambda p, value: next(p.stream([value])),
    "run": lambda p, value: p.run([value]).items[0],
    "run_async": lambda p, value: asyncio.run(p.run_async([value])).items[0],
    "trace": lambda p, value: p.trace(value)[-1].output,
    "threads": lambda p, value: parallel(p, executor="threads").run([value]).items[0],
}


@pytest.fixture(params=VERBS)
def verb(request):
    return VERBS[request.param]


async def shout(text):
    await asyncio.sleep(0)
    return text + "!"


async def refuse(text):
    await asyncio.sleep(0)
    raise ConnectionError("refused")


def hanging(log):
    async def hang(value):
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0)
            log.append("cleaned up")

    return hang


def repeat(text, times):
    return text * times


def test_fork_gives_a_dict_or_a_tuple_that_unpack_takes(verb):
    assert verb(fork(n=len, slug=strip | lowercase), " A") == {"n": 2, "slug": "a"}
    assert verb(fork(strip, len) | unpack(repeat), " a") == "aa"
    assert verb(fork(times=len, text=shout) | unpack(repeat), "ab") == "ab!ab!"
    assert verb(fork(shout) | unpack(pure(shout)), "a") == "a!!"
    assert verb(unpack(truncate), ["abc", 2]) == "ab"


def test_async_arms_wait_at_the_same_time(verb):
    barrier = asyncio.Barrier(3)

    async def meet(text):
        await barrier.wait()
        return text

    nested = fork(a=meet | strip | shout, b=fork(retry(meet), meet))
    assert verb(timeout(nested, 20), "x ") == {"a": "x!", "b": ("x ", "x ")}


def test_the_first_failure_cancels_the_other_arms(verb):
    log = []
    arms = fork(fork(retry(hanging(log)), hanging(log)) | log.append, [shout, refuse])
    assert verb(recover(arms, ConnectionError, "failed"), "a") == "failed"
    assert log == ["cleaned up"] * 2


@pytest.mark.parametrize("start", [Pipeline.call_async, Pipeline.run_async])
def test_cancelling_the_caller_cancels_the_arms(start):
    log = []

    async def main():
        started = asyncio.Event()

        async def begin(value):
            started.set()

        task = asyncio.create_task(start(fork(hanging(log), hanging(log), begin), ["a"]))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        await asyncio.sleep(0.05)
        assert task.cancelled()
        assert log == ["cleaned up"] * 2

    asyncio.run(main())


def test_plain_stages_of_async_arms_stay_on_the_callers_thread():
    arm = Pipeline([shout, lambda text: threading.get_ident()])
    assert set(fork(arm, arm)("a")) == {threading.get_ident()}


def test_a_plain_call_of_async_arms_does_not_block_a_loop():
    async def main():
        fork(shout, shout)("a")

    with pytest.raises(PipelineError, match="call_async"):
        asyncio.run(main())


def test_an_arm_gets_its_own_copy_unless_it_is_pure():
    def spoil(record):
        record["tags"].clear()
        raise OSError

    record = {"tags": [1]}
    _, same = fork(recover(spoil, OSError), pure(lambda value: value))(record)
    assert same is record
    assert fallback(spoil, dict)(record) == record == {"tags": [1]}


@pytest.mark.parametrize("combine", [fork, fallback])
def test_an_iterator_is_refused(combine):
    with pytest.raises(DataError, match="iterator"):
        combine(list, sum)(iter([1]))


def test_fallback_goes_on_only_after_its_errors(verb):
    assert verb(fallback(refuse, shout, errors=OSError), "a") == "a!"
    with pytest.raises((ValueError, StageError), match="invalid literal"):
        verb(fallback(int, shout, errors=OSError), "a")


def test_fallback_shows_every_cause(verb):
    with pytest.raises((ValueError, StageError), match=r"(?s)arm 1.*refused.*arm 2.*literal"):
        verb(fallback(refuse, int), "a")


def test_rejects_take_a_timeout_and_keep_every_cause(tmp_path):
    rejects = tmp_path / "rejects.jsonl"
    p = fallback(int, timeout(hanging([]), 0.01))
    assert p.run(["1", "a"], rejects=rejects, max_rejects=1).items == [1]
    assert "no result within 0.01 s" in rejects.read_text()
    assert "invalid literal" in rejects.read_text()


def test_timeout_cancels_and_raises_what_retry_and_fallback_take(verb):
    log = []
    slow = retry(timeout(hanging(log), 0.1), 2, wait=0)
    assert verb(fallback(slow, timeout(shout, 20), errors=TimeoutError), "a") == "a!"
    assert log == ["cleaned up"] * 2


def test_timeout_ends_the_waits_of_a_retry_within_it():
    with pytest.raises(TimeoutError):
        timeout(retry(refuse, wait=60), 0.02)("a")


def test_timeout_reaches_the_workers_of_a_list(verb):
    workers = each(parallel(hanging([]), executor="threads"))
    assert verb(recover(timeout(workers, 0.05), TimeoutError, "late"), [1, 2, 3]) == "late"


def test_timeout_takes_a_filter():
    assert list(timeout(shout | where("len(row) > 2"), 20).stream(["a", "ab"])) == ["ab!"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fork(), "for a tuple"),
        (lambda: fork(len, n=len), "all have names"),
        (lambda: fork(len, where("row")), "filter stage"),
        (lambda: fallback(int), "two arms"),
        (lambda: fallback(int, float, ValueError), "errors=ValueError"),
        (lambda: timeout(strip, 1), "no async stage"),
        (lambda: timeout(shout, 0), "at least"),
        (lambda: timeout(retry(fetch("http://127.0.0.1/{id}", "a")), 1), "fetch its own timeout="),
    ],
)
def test_a_wrong_combination_is_refused_when_it_is_built(build, message):
    with pytest.raises(PipelineError, match=message):
        build()


def test_unpack_refuses_text():
    with pytest.raises(DataError, match="not a tuple or a dict"):
        unpack(repeat)("ab")


@pytest.mark.parametrize(
    "text",
    [
        "fork(text=strip | lowercase, times=len) | unpack(repeat)",
        "fork(fallback(int, len, errors=ValueError), timeout(shout, 20))",
    ],
)
def test_the_text_form_reads_back_and_runs_in_workers(text):
    p = Pipeline.parse(text, use={"repeat": repeat, "shout": shout})
    assert str(p) == text
    assert parallel(p, workers=2).run(["A", "1"]).items == [p("A"), p("1")]


def test_a_trace_nests_concurrent_arms_in_their_order():
    [step] = fork(retry(Pipeline([shout, shout])), retry(Pipeline([shout, len]))).trace("a")
    assert [[inner.output for inner in arm.steps] for arm in step.steps] == [
        ["a!", "a!!"],
        ["a!", 2],
    ]


def test_spellings_follow_into_and_out_of_arms(tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text('name,price\na,"1,250"\nb,"4,7"\n')
    price = pluck("price")
    arms = fork(within=fallback(price | to_float, len), after=price)
    first, _ = (read_csv(path) | arms | convert(after=float)).run().items
    assert first == {"within": 1.25, "after": 1.25}


def test_a_secret_stays_hidden_under_the_name_of_an_arm():
    p = fork(word=pluck("password"), n=len) | convert(word=int)
    with pytest.raises(StageError) as caught:
        p.run([{"password": "hunter2-hunter2"}])
    assert "hunter2" not in str(caught.value)


def test_the_test_kit_draws_what_the_first_arm_is_annotated_with():
    def half(number: int):
        return number // 2

    check(fork(half, str), examples=5)


def test_the_test_kit_names_the_stage_within_an_arm():
    with pytest.raises(AssertionError, match=r"at int"):
        check(each(fork(len, int)), [["a"]])


@pytest.mark.parametrize("last", [ValueError("last"), OSError("last"), OSError(111, "last")])
def test_the_message_of_a_fallback_has_every_cause_even_of_one_within_it(last):
    def fail(_):
        raise last

    with pytest.raises(type(last), match=r"(?s)last.*invalid literal.*to float.*arm 2 of 2, "):
        fallback(fallback(int, float), fail)("a")
    assert "invalid literal" in str(last)


def test_a_fallback_leaves_the_key_of_a_key_error_alone():
    with pytest.raises(KeyError, match="invalid literal") as caught:
        fallback(int, lambda key: {}[key])("a")
    assert caught.value.args == ("a",)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fork({"a": int}), r"is a dict, and not a pipeline\n.*\*\*named"),
        (lambda: fork(a=expr("a + 1")), "such as derive"),
        (lambda: fallback(int, 0), r"errors=Exception\)"),
        (lambda: timeout(shout, timedelta(seconds=1)), "seconds: it must be a number"),
    ],
)
def test_a_slip_in_the_settings_is_explained(build, message):
    with pytest.raises(PipelineError, match=message):
        build()
