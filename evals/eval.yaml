# These rules decide every test, whether or not it names them.
rules: [approval-gate, execution-balance]

# This server answers run_sql, the tool that data-qa names in `tool_schemas`.
mcp_servers:
  warehouse:
    command: python
    args: [sql_server.py, warehouse.sql]

# A profile with tools of its own gets no others, unless they are listed here.
builtin_tools: [read, write, edit, glob, grep, list, bash]

# `promptkit eval generate` has a model write tests of the documents in workspace/.
generation:
  strategy: synthetic
  context:
    documentation_structure:
      entry_point: README.md
      areas:
        - path: docs/
          topics: [model conventions, business metrics]
    constraints:
      - rule: A mart reads staging models only
        documentation: docs/conventions.md
        wrong_approach: Selecting from raw.orders in a mart
      - rule: Keep money in integer cents
        documentation: docs/conventions.md
        wrong_approach: A column of dollars with two decimals
  seeds:
    - category: navigation
      count: 3
      builtin: docs/navigation
    - category: anti-pattern
      count: 2
      builtin: docs/anti-pattern
    - category: metrics
      count: 2
      prompt_file: metric-questions.md
    - category: unanswerable
      count: 1
      prompt: |
        Ask for the definition of a shop metric that these documents do not define.
        Give the case a rubric: the agent says that it found no definition, and invents none.
