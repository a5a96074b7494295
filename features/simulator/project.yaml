# A simulated food-delivery app. Only sources.impressions and labels are required.
name: delivery
workspace: workspace            # tables, models and run state; a folder or s3://bucket/prefix
timezone: UTC                   # where a day starts

sources:                        # path: a file, folder or glob
  impressions:                  # one row for each shop shown
    path: logs/impressions
    user: user_id
    item: item_id
    time: ts
    request: request_id
    unique: [request_id, item_id]
  events:                       # clicks and orders, logged on their own
    path: logs/events
    user: user_id
    item: item_id
    time: ts
    request: request_id
    action: type
  users: {path: users.$format, key: user_id}
  items: {path: items.$format, key: item_id, time: updated_at}   # joined as of each event

labels:                         # one model output each; the first is the main task
  click: {action: click, within: $click_window}
  order: {action: order, within: $order_window, given: click}

features:
  user: {categorical: [user_id, city], numeric: [age]}
  item: {categorical: [item_id, category], numeric: [price], tags: {tags: "|"}}
  context: {categorical: [page], numeric: [distance]}   # columns of the impression row
  history: {actions: [click, order], length: 256, realtime: 64}
  cross:                        # this user's past with things like this shop
    - {by: category, count: [impression, click], over: [1h, 7d]}
    - {by: item, count: [click, order], over: [30d]}
    - {by: user, count: [impression, click], over: [7d]}
  item_stats: {count: [impression, click], over: [7d]}  # all users' past with this shop

model: {name: mtgr, size: small}
train: {workers: 1, holdout: 1d, seed: 0}
serve: {store: embedded}        # or a redis:// URL
schedule: "0 3 * * *"
