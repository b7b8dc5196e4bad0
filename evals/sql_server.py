"""An MCP server with one read-only SQL tool. Usage: python sql_server.py warehouse.sql."""

import json
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

MAX_ROWS = 100
MAX_SECONDS = 10
READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)

server = MCPServer("warehouse")


def allow_reads(action: int, *_: object) -> int:
    return sqlite3.SQLITE_OK if action in READS else sqlite3.SQLITE_DENY


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def run_sql(query: str) -> str:
    """The model reads this tool's description in fragments/sql-tools.json."""
    deadline = time.monotonic() + MAX_SECONDS
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(Path(sys.argv[1]).read_text("utf-8"))
        database.set_authorizer(allow_reads)
        database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            cursor = database.execute(query)
            rows = cursor.fetchmany(MAX_ROWS + 1)
        except sqlite3.Error as error:
            raise ToolError(str(error)) from None
    columns = [column[0] for column in cursor.description or ()]
    result = {"columns": columns, "rows": rows[:MAX_ROWS], "more": len(rows) > MAX_ROWS}
    return json.dumps(result, default=repr)


if __name__ == "__main__":
    server.run()
