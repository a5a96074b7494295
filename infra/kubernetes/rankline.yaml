# The project file that the pods mount at /project. Put your own in its place.
name: shop
workspace: s3://my-bucket/rankline
sources:
  impressions: {path: "s3://my-bucket/logs/impressions", user: user_id, item: item_id, time: ts}
  events: {path: "s3://my-bucket/logs/events", user: user_id, item: item_id, time: ts, action: type}
labels:
  click: {action: click, within: 30m}
serve:
  store: redis://redis:6379/0
  host: 0.0.0.0
  replicas: 2
  cpus: 1
