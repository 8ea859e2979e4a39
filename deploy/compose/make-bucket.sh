#!/bin/sh
# Waits for an S3 server, and makes a bucket unless it is there. usage: make-bucket.sh BUCKET_URL
set -eu

bucket=$1
give_up=$(($(date +%s) + 180))

# The keys go by standard input, which `ps` does not show.
s3() {
  echo "user = $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" |
    curl --config - --silent --show-error --fail --noproxy '*' --max-time 20 --output /dev/null \
      --aws-sigv4 aws:amz:us-east-1:s3 --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@"
}

# The first put to a bucket takes seconds, which is close to a deadline of Penstock's.
until { s3 --head "$bucket" || s3 -X PUT "$bucket"; } &&
  s3 -X PUT --data-binary warm "$bucket/warm-up" && s3 -X DELETE "$bucket/warm-up"; do
  [ "$(date +%s)" -lt "$give_up" ] || { echo "cannot write to $bucket after 3 minutes" >&2 && exit 1; }
  sleep 2
done
