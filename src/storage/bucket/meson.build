bucket = not has_buckets ? [] : files(
  'account.c', 'appender.c', 'bucket.c', 'http.c', 'race.c', 's3.c', 'upload.c', 'xml.c')
