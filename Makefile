PYTHON ?= python3
NEWEST ?= python3.14
BIN := .venv/bin
# aiobotocore takes few versions of botocore. Named first, it spares pip minutes of backtracking.
DEV := -e '.[dev]' aiobotocore boto3

.PHONY: demo test test-without-arrow test-newest test-oldest test-installs interop lint docs bench clean

demo: .venv/base
	@echo 'Hello World 123$$' | $(BIN)/python examples/text_dynamic.py remove_spaces remove_special_chars lowercase
	@echo
	$(BIN)/pipekit run 'read_csv("examples/data/coffee.csv") | convert(rating=int)' \
	  'aggregate(by="origin", n=count(), top=max(rating)) | sort("top", descending=True) | write_table'

# `PYTEST_ADDOPTS=--hypothesis-profile=thorough make test` tries more examples.
test: .venv/dev
	$(BIN)/pytest -q -n auto --dist worksteal

test-without-arrow: .venv/dev
	$(BIN)/pytest -q -n auto --without-arrow tests/io/csv/test_reader.py tests/io/csv/test_writer.py \
	  tests/io/lines tests/plugin/test_files.py \
	  tests/io/json/test_json.py tests/io/sql tests/tables/test_table_paths.py

# These three take several minutes each, so run them before a release. CI leaves them out.
test-newest: .venv/uv
	$(BIN)/uv venv -q --clear -p $(NEWEST) .venvs/newest
	$(BIN)/uv pip install -q -p .venvs/newest -e '.[dev]'
	.venvs/newest/bin/pytest -q -n auto --dist worksteal

test-oldest: .venv/uv
	$(BIN)/uv venv -q --clear -p $(PYTHON) .venvs/oldest
	$(PYTHON) .ci/oldest.py > .venvs/oldest/constraints.txt
	$(BIN)/uv pip install -q -p .venvs/oldest -c .venvs/oldest/constraints.txt -e '.[dev]'
	.venvs/oldest/bin/pytest -q -n auto --dist worksteal

test-installs: .venv/base
	PYTHON=$(PYTHON) .ci/installs

# Installs real Singer taps and targets in .peers/, and runs against them.
interop: .venv/dev
	$(BIN)/pytest -q tests/interop/test_peers.py

lint: .venv/dev .venv/pyright
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	.venv/node/node_modules/.bin/pyright --pythonpath $(BIN)/python tests/typing/usage.py
	$(BIN)/lint-imports --no-logo

docs: .venv/base
	$(BIN)/python docs/reference.py > docs/stages.md
	$(BIN)/python docs/reference.py plugin > docs/plugin.md
	$(BIN)/python docs/chart.py > docs/speed.svg

# `make bench ONLY="calls files"` runs some of them.
bench: .venv/bench
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venvs .peers dist

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	@touch $@

.venv/dev: .venv/base
	$(BIN)/pip install -q $(DEV)
	@touch $@

# pip searches for over ten minutes for a boto3 that suits the oldest s3fs.
.venv/uv: .venv/base
	$(BIN)/pip install -q uv
	@touch $@

.venv/pyright: .venv/base
	npm install --silent --no-package-lock --prefix .venv/node pyright@1.1.414
	@touch $@

.venv/bench: .venv/dev benchmarks/peers.txt
	$(BIN)/pip install -q -r benchmarks/peers.txt
	@touch $@
