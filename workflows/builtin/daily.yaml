# From the logs to a deployed model.
params:
  from_scratch: false
steps:
  ingest:
    uses: ingest
  validate:
    uses: validate
    needs: [ingest]
  samples:
    uses: [samples, validate_samples]
    needs: [validate]
  train:
    uses: train
    needs: [samples]
    with: {from_scratch: "{{ params.from_scratch }}"}
  evaluate:
    uses: evaluate
    needs: [train]
  gate:
    uses: [gate, refit]
    needs: [evaluate]
  publish:
    uses: publish
    needs: [gate]
    when: answered # The champion needs fresh features even if the gate refuses its challenger.
  deploy:
    uses: [deploy, prune, maintain]
    needs: [gate, publish]
  report:
    uses: report
    needs: [deploy]
    when: always
