description: Builds and fixes data models and pipelines
default: true
header: header
fragments:
  - core
  - packs/explore
  - packs/analysis
  - packs/cost
  - packs/privacy
  - packs/sql-guard
  - packs/build-models
  - packs/build-pipelines
  - packs/build-verify
  - packs/reporting
require: [core, packs/privacy]
recommended_models: [anthropic/claude-sonnet-5-5]
max_bytes: 32768
