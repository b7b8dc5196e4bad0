- id: promptkit-pin-verify
  name: promptkit pin verify
  description: Fail if a staged prompt or export differs from its pin.
  entry: promptkit pin verify --staged
  language: python
  # pre-commit passes no deleted files, and a deletion is drift too.
  always_run: true
  pass_filenames: false
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: "3.2.0"

- id: promptkit-pin-update
  name: promptkit pin update
  description: Keep the lockfile current, where `pin verify --against` is the gate.
  entry: promptkit pin update
  language: python
  always_run: true
  pass_filenames: false
  stages: [pre-commit, manual]
  minimum_pre_commit_version: "3.2.0"

- id: promptkit-absorb
  name: promptkit absorb
  description: Carry hand edits of exports back into their fragments. List it first.
  entry: promptkit absorb
  language: python
  # The next hook reads the index, and would advise absorbing what has just been absorbed.
  fail_fast: true
  always_run: true
  pass_filenames: false
  stages: [pre-commit, manual]
  minimum_pre_commit_version: "3.2.0"

- id: promptkit-lint
  name: promptkit lint
  description: Find mistakes in fragments, profiles and variants.
  entry: promptkit lint
  language: python
  always_run: true
  pass_filenames: false
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: "3.2.0"
