"""Copy new and changed orders from one database to another, each exactly once.

python examples/sync.py [SOURCE_URL TARGET_URL]
"""

import sys

from pipekit.io import incremental, read_sql, write_sql


def sync(source, target):
    changed = read_sql(source, "select * from orders where updated_at >= :since")
    new = incremental(changed, by="updated_at", key="id", param="since")
    report = (new | write_sql(target, "orders", mode="upsert", key="id")).run(state=target)
    print("copied", report.written)


def demonstrate(source="sqlite:///shop.db", target="sqlite:///warehouse.db"):
    save = write_sql(source, "orders", mode="upsert", key="id")
    save.run({"id": n, "status": "new", "updated_at": "2024-05-01T09:00:00"} for n in range(3))
    sync(source, target)
    save.run([{"id": 1, "status": "sent", "updated_at": "2024-05-02T10:30:00"}])
    sync(source, target)
    sync(source, target)


if __name__ == "__main__":
    if sys.argv[1:]:
        sync(*sys.argv[1:])
    else:
        demonstrate()
