# The daily workflow once for each day from --from to --to.
extends: daily
each_day: true
