#!/usr/bin/env bash
# Runs Kafka, Cassandra and an S3 server (SeaweedFS) on loopback, for development and tests.
set -euo pipefail

usage() {
  cat >&2 <<'END'
usage: local-cluster.sh COMMAND
  up            fetch what is missing, start what is not running, and wait until all serve
  down          end the servers and remove their data
  with COMMAND  run a command with the servers up and `env` applied, then end those that this started
  status        say what is up; exits 0 only if everything is
  env           print the export lines that point Penstock at these servers
  kill SERVER   end one server with SIGKILL, keeping its data
  start SERVER  start that server, or several, again and wait until they serve
Servers: kafka, cassandra, seaweedfs. PENSTOCK_BROKERS=3 on the first `up` adds kafka2 and kafka3.
Downloads, data and logs are kept in PENSTOCK_CACHE (default: ~/.cache/penstock).
END
  exit 2
}

# 4.18 keeps two cores busy while idle.
readonly seaweedfs_version=4.09
readonly start_seconds_max=240
readonly s3_url=http://127.0.0.1:8333

config=$(cd "$(dirname "${BASH_SOURCE[0]}")/local" && pwd)
cache=${PENSTOCK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/penstock}
cache=$(mkdir -p "$cache" && cd "$cache" && pwd)
state=$cache/local-cluster
java=${JAVA_HOME:+$JAVA_HOME/bin/}java
weed=$(command -v weed || echo "$cache/seaweedfs-$seaweedfs_version/bin/weed")

say() { echo "local-cluster: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# --- Which servers there are, and how they are doing

choose_servers() {
  broker_count=$(cat "$state/broker-count" 2>/dev/null || echo "${PENSTOCK_BROKERS:-1}")
  case $broker_count in
    1) brokers=(kafka) ;;
    3) brokers=(kafka kafka2 kafka3) ;;
    *) die "PENSTOCK_BROKERS is $broker_count; it must be 1 or 3" ;;
  esac
  servers=("${brokers[@]}" cassandra seaweedfs)
}

check_server_name() {
  [[ $1 != *" "* && " ${servers[*]} " == *" $1 "* ]] || die "no server is named '$1'; the names are ${servers[*]}"
}

# The first is the one that clients use. A broker's third is for a proxy, which listens on the port after it.
ports() {
  case $1 in
    kafka) echo 9092 9093 9094 ;;
    kafka2) echo 9192 9193 9194 ;;
    kafka3) echo 9292 9293 9294 ;;
    cassandra) echo 9042 7000 ;;
    seaweedfs) echo 8333 8888 9333 9340 18333 18888 19333 19340 ;;
  esac
}

client_port() { ports "$1" | cut -d' ' -f1; }
listening() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# Pids are reused, so one counts only while its command line names the server's own folder.
running() {
  local pid
  pid=$(cat "$state/$1/pid" 2>/dev/null) || return 1
  [[ $(ps -ww -o args= -p "$pid" 2>/dev/null) == *"$state/$1/"* ]]
}

s3() {
  curl --silent --fail --noproxy '*' --max-time 20 --output /dev/null --aws-sigv4 aws:amz:us-east-1:s3 \
    --user dev:dev-secret --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@"
}

serving() {
  running "$1" && listening "$(client_port "$1")" || return 1
  case $1 in
    kafka*) grep -q 'Kafka Server started' "$state/$1/log" ;;
    cassandra) grep -q 'Startup complete' "$state/$1/log" ;;
    seaweedfs) s3 --head "$s3_url/penstock" ;;
  esac
}

# --- Fetching

# Named after the pom's checksum, so that a new version is fetched afresh.
jars() { echo "$cache/$1-jars-$(cksum <"$config/$1/pom.xml" | cut -d' ' -f1)"; }

check_tools() {
  local missing=()
  [[ $("$java" -version 2>&1) == *'version "17'* ]] ||
    missing+=("Java 17, on the PATH or in JAVA_HOME (Debian: apt install openjdk-17-jre-headless)")
  [[ -d $(jars kafka) && -d $(jars cassandra) ]] || have mvn || missing+=("Maven (Debian: apt install maven)")
  [[ -x $weed ]] || have micromamba ||
    missing+=("SeaweedFS $seaweedfs_version (weed, on the PATH), or micromamba to fetch it from conda-forge")
  [[ $(curl --help all 2>&1) == *--aws-sigv4* ]] || missing+=("curl 7.75 or later (Debian: apt install curl)")
  have ps || missing+=("ps (Debian: apt install procps)")
  ((${#missing[@]} == 0)) || die "install these first:$(printf '\n  - %s' "${missing[@]}")"
}

fetch() {
  local name folder
  for name in kafka cassandra; do
    folder=$(jars "$name")
    [[ -d $folder ]] && continue
    say "fetching $name with Maven"
    rm -rf "$folder.part"
    mvn -q -B -f "$config/$name/pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies \
      -DincludeScope=runtime -DoutputDirectory="$folder.part" >&2 || die "Maven could not fetch $name"
    mv "$folder.part" "$folder"
  done
  if [[ ! -x $weed ]]; then
    say "fetching SeaweedFS $seaweedfs_version with micromamba"
    rm -rf "$cache/seaweedfs-$seaweedfs_version"
    micromamba create -y -q -p "$cache/seaweedfs-$seaweedfs_version" -c conda-forge \
      "seaweedfs=$seaweedfs_version" >&2 || die "micromamba could not fetch SeaweedFS"
  fi
}

# --- Starting and ending

check_ports_free() {
  local port
  for port in $(ports "$1"); do
    ! listening "$port" || die "$1 needs port $port, which a process that this script did not start is holding; end that process"
  done
}

# Runs a command as the server, in a process group of its own so that it outlives a Ctrl-C, and without the lock.
spawn() (
  cd "$state/$1"
  shift
  [[ ! -f log ]] || mv log log.previous
  : >log
  set -m
  nohup "$@" </dev/null >>log 2>&1 9>&- &
  echo $! >pid
)

launch_kafka() {
  local dir=$state/$1 id=${1#kafka} port controller_port proxied_port voters=1@127.0.0.1:9093
  read -r port controller_port proxied_port <<<"$(ports "$1")"
  ((broker_count == 1)) || voters+=,2@127.0.0.1:9193,3@127.0.0.1:9293
  cat "$config/kafka/server.properties" - >"$dir/server.properties" <<END

node.id=${id:-1}
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller_port,PROXIED://127.0.0.1:$proxied_port
advertised.listeners=PLAINTEXT://127.0.0.1:$port,PROXIED://127.0.0.1:$((proxied_port + 1))
controller.quorum.voters=$voters
log.dirs=$dir/data
offsets.topic.replication.factor=$broker_count
END
  if [[ ! -f $dir/data/meta.properties ]]; then
    "$java" -XX:TieredStopAtLevel=1 -cp "$(jars kafka)/*" kafka.tools.StorageTool format -t MkU3OEVBNTcwNTJENDM2Qk \
      -c "$dir/server.properties" >"$dir/format.log" 2>&1 || die "cannot format the storage of $1; see $dir/format.log"
  fi
  spawn "$1" "$java" -Xmx1g -cp "$(jars kafka)/*" kafka.Kafka "$dir/server.properties"
}

launch_cassandra() {
  local package opens=() lib
  lib=$(jars cassandra)
  for package in java.base/java.{io,lang,lang.module,lang.reflect,math,net,nio,util,util.concurrent,util.concurrent.atomic} \
    java.base/jdk.internal.{loader,math,misc,module,ref,reflect,util.jar} java.base/sun.nio.ch \
    java.rmi/sun.rmi.{registry,server} java.management.rmi/com.sun.jmx.remote.internal.rmi \
    jdk.management/com.sun.management.internal; do
    opens+=("--add-opens=$package=ALL-UNNAMED")
  done
  cp "$config"/cassandra/{cassandra.yaml,logback.xml} "$state/cassandra"
  spawn cassandra "$java" -Xms2g -Xmx2g "-Dcassandra.storagedir=$state/cassandra/data" "${opens[@]}" \
    "-javaagent:$(echo "$lib"/jamm-*.jar)" -Djdk.attach.allowAttachSelf=true -Dcassandra-foreground=yes \
    "-Dcassandra.config=file://$state/cassandra/cassandra.yaml" -Dlogback.configurationFile=logback.xml \
    -Dcassandra.skip_wait_for_gossip_to_settle=0 -cp "$lib/*" org.apache.cassandra.service.CassandraDaemon
}

launch_seaweedfs() {
  [[ $("$weed" version 2>&1) == *" $seaweedfs_version "* ]] || say "$weed is not SeaweedFS $seaweedfs_version, the tested version"
  # Without -ip it takes the machine's outside address.
  spawn seaweedfs "$weed" server -ip=127.0.0.1 -ip.bind=127.0.0.1 "-dir=$state/seaweedfs/data" -master.telemetry=false \
    -master.volumeSizeLimitMB=256 -volume.max=64 -volume.port=9340 -s3 -s3.port=8333 -s3.port.iceberg=0 \
    "-s3.config=$config/seaweedfs/s3.json"
}

# The first put to a bucket takes seconds, which is close to a deadline of Penstock's.
prepare_bucket() {
  listening 8333 && { s3 --head "$s3_url/penstock" || s3 -X PUT "$s3_url/penstock"; } &&
    s3 -X PUT --data-binary @"$config/seaweedfs/s3.json" "$s3_url/penstock/warm-up" && s3 -X DELETE "$s3_url/penstock/warm-up"
}

await() {
  local give_up=$((SECONDS + start_seconds_max))
  until { [[ $1 != seaweedfs ]] || prepare_bucket; } && serving "$1"; do
    sleep 0.25
    running "$1" || die "$1 stopped while starting. The end of $state/$1/log:"$'\n'"$(tail -n 20 "$state/$1/log")"
    ((SECONDS < give_up)) || die "$1 does not serve after $start_seconds_max s; see $state/$1/log"
  done
  say "$1 serves on 127.0.0.1:$(client_port "$1")"
}

start() {
  local server
  check_tools
  for server; do running "$server" || check_ports_free "$server"; done
  fetch
  mkdir -p "$state"
  echo "$broker_count" >"$state/broker-count"
  # Brokers go last, since the first start of one waits for its storage to be formatted.
  for server in seaweedfs cassandra "${brokers[@]}"; do
    if [[ " $* " == *" $server "* ]] && ! running "$server"; then
      mkdir -p "$state/$server/data"
      "launch_${server%[0-9]}" "$server"
    fi
  done
  for server; do await "$server"; done
}

end() {
  local give_up=$((SECONDS + 30))
  running "$1" || return 0
  kill -KILL "$(cat "$state/$1/pid")"
  while running "$1" || listening "$(client_port "$1")"; do
    ((SECONDS < give_up)) || die "$1 is still there 30 s after SIGKILL"
    sleep 0.1
  done
  rm "$state/$1/pid"
}

# --- Commands

print_status() {
  local server code=0
  for server in "${servers[@]}"; do
    if serving "$server"; then
      echo "$server: up on 127.0.0.1:$(client_port "$server")"
    elif running "$server"; then
      echo "$server: running, but not serving" && code=1
    else
      echo "$server: down" && code=1
    fi
  done
  return $code
}

print_env() {
  local broker hosts=
  for broker in "${brokers[@]}"; do hosts+=${hosts:+,}127.0.0.1:$(client_port "$broker"); done
  printf 'export %s\n' "PENSTOCK_KAFKA=$hosts" PENSTOCK_CASSANDRA=127.0.0.1:9042 PENSTOCK_BLOBS=s3://penstock \
    "AWS_ENDPOINT_URL=$s3_url" "AWS_ENDPOINT_URL_S3=$s3_url" AWS_ALLOW_HTTP=true \
    AWS_REGION=us-east-1 AWS_ACCESS_KEY_ID=dev AWS_SECRET_ACCESS_KEY=dev-secret
}

lock() {
  have flock || return 0
  exec 9>"$cache/local-cluster.lock"
  flock -w 900 9 || die "another local-cluster.sh has been at work for 15 minutes"
}

up() {
  [[ ${PENSTOCK_BROKERS:-$broker_count} == "$broker_count" ]] ||
    die "this cluster was made with $broker_count broker(s); run 'down' before asking for $PENSTOCK_BROKERS"
  start "${servers[@]}"
}

# Data that was there before stays, also that of a server that was not running.
end_started() {
  local server
  lock
  for server in $started; do end "$server"; done
  $had_data || rm -rf "$state"
}

run_with_servers() {
  local server
  started='' had_data=false
  [[ ! -d $state ]] || had_data=true
  for server in "${servers[@]}"; do running "$server" || started+=" $server"; done
  trap end_started EXIT
  trap 'exit 130' INT TERM
  up
  # The command may kill and start servers through this script.
  exec 9>&-
  eval "$(print_env)"
  "$@"
}

[[ ${1:-} == status || ${1:-} == env ]] || lock
choose_servers

case "$#:${1:-}" in
  1:up) up ;;
  1:with | 1:start) usage ;;
  *:with) run_with_servers "${@:2}" ;;
  1:down)
    for server in "${servers[@]}"; do end "$server"; done
    rm -rf "$state"
    ;;
  1:status) print_status ;;
  1:env) print_env ;;
  2:kill)
    check_server_name "$2"
    running "$2" || die "$2 is not running"
    end "$2"
    ;;
  *:start)
    for server in "${@:2}"; do check_server_name "$server"; done
    start "${@:2}"
    ;;
  *) usage ;;
esac
