# KuaiRand-Pure: short-video impressions, by Kuaishou (Gao et al., CIKM 2022), CC BY-SA 4.0.
# Get it from https://zenodo.org/records/10439422 and put its `data` folder, or a link, beside this.
name: kuairand
timezone: Asia/Shanghai

sources:
  impressions:
    path: data/log_standard_4_2*    # the standard feed from late April to 8 May
    user: user_id
    item: video_id
    time: time_ms                   # `date` disagrees with it on some rows
  users: {path: data/user_features_pure.csv, key: user_id}
  items: {path: data/video_features_basic_pure.csv, key: video_id}

labels:
  click: {column: is_click}
  long_view: {column: long_view}
  like: {column: is_like}

# play_time_ms, the stay times and the other is_* columns are known only afterwards.
features:
  user:
    categorical: [user_id, user_active_degree, is_live_streamer, is_video_author]
    numeric: [follow_user_num, fans_user_num, friend_user_num, register_days]
  item:
    categorical: [video_id, author_id, upload_type, music_type, tag]
    numeric: [video_duration, server_width, server_height]
  context:
    categorical: [tab]
    numeric: [duration_ms]
  cross:
    - {by: user, over: [1h, 1d, 30d]}
    - {by: tag, over: [30d]}
    - {by: item, count: [impression, click], over: [30d]}
  item_stats: {over: [1d, 14d]}

model: {name: mtgr, size: small}
train: {holdout: 3d}
