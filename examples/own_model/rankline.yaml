# Trains the architecture in two_towers.py on simulated logs. In this folder:
#   rankline demo demo      writes the logs
#   rankline run
name: own-model

sources:
  impressions: {path: demo/logs/impressions, user: user_id, item: item_id, time: ts, request: request_id}
  events: {path: demo/logs/events, user: user_id, item: item_id, time: ts, action: type}

labels:
  click: {action: click, within: 30m}

features:
  context: {categorical: [page], numeric: [distance]}
  history: []               # TwoTowers does not read it

model:
  file: two_towers.py
  name: TwoTowers           # the class
  hidden: 128               # one of its own options
