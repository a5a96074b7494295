# The daily workflow without a warm start.
extends: daily
params:
  from_scratch: true
