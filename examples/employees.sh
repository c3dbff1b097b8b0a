#!/usr/bin/env bash
# Employees from a REST API into a database, through a Singer pipe.
#   python examples/local_api.py bash examples/employees.sh [DATABASE_URL]
set -euo pipefail
export DATABASE_URL="${1:-sqlite:///staff.db}"

pipekit run 'read_http(env("EMPLOYEES_URL"), root="data") | write_singer("employees", key="id")' |
  pipekit run 'read_singer() | on_stream("employees", drop("email")) | write_singer()' |
  pipekit run 'read_singer() | write_sql(env("DATABASE_URL"))'
