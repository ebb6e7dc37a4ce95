bucket = not has_buckets ? [] : files(
  'account.c', 'appender.c', 'bucket.c', 'credentials.c', 'http.c', 'keys.c', 'process.c',
  'profile.c', 'race.c', 'request.c', 's3.c', 'sigv4.c', 'upload.c', 'xml.c')
