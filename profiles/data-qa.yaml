description: Answers questions about the data
extends: builder
opt_in: PROMPTKIT_DATA_QA_PROFILE
omit:
  - packs/sql-guard
  - packs/build-models
  - packs/build-pipelines
  - packs/build-verify
tool_schemas: sql-tools.json
