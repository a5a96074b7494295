# Batch scores from the champion, or from --param version=V.
params:
  output: scores.parquet
  version: null
  from: null
  to: null
steps:
  ingest:
    uses: ingest
  validate:
    uses: validate
    needs: [ingest]
  predict:
    uses: predict
    needs: [validate]
    with:
      output: "{{ params.output }}"
      version: "{{ params.version }}"
      from: "{{ params['from'] }}"
      to: "{{ params.to }}"
