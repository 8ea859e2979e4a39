#!/bin/sh
# Fetches the peers that `penstock-loadtest bench` races, once, and prints the folder that holds them:
#
#     peers=$(loadtest/fetch-peers.sh) && penstock-loadtest bench --peers-dir "$peers"
#
# Name a peer (questdb, victoria-metrics, influxdb) to fetch that one alone, or `prometheus` for the programs that
# the monitoring tests run. Nothing is installed or started.
set -eu

QUESTDB_VERSION=9.3.4
peers=${PENSTOCK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/penstock}/peers

need() {
    command -v "$1" >/dev/null && return
    echo "$1 is missing: install $2" >&2
    exit 1
}

fetch_questdb() {
    jar=questdb-$QUESTDB_VERSION.jar
    need java "Java 17 (Debian: apt-get install openjdk-17-jre-headless)"
    if [ ! -f "$peers/$jar" ]; then
        need mvn "Maven (Debian: apt-get install maven)"
        echo "Fetching QuestDB $QUESTDB_VERSION"
        mvn -q -B org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy \
            -Dartifact="org.questdb:questdb:$QUESTDB_VERSION" -DoutputDirectory=.
        mv "$jar" "$peers/"
    fi
    ln -sf "$jar" "$peers/questdb.jar"
}

# Takes a Debian package, then the programs that are wanted of it. One on the PATH is used as it is.
fetch_from_debian() {
    package=$1
    shift
    for program; do
        if installed=$(command -v "$program"); then
            [ "$installed" = "$peers/$program" ] || ln -sf "$installed" "$peers/$program"
        elif [ ! -x "$peers/$program" ]; then
            [ -d "$package" ] || unpack "$package" "$program"
            mv "$package/usr/bin/$program" "$peers/"
        fi
    done
}

unpack() {
    need apt-get "$2 yourself, on the PATH"
    echo "Fetching $1"
    apt-get -qq download "$1" || {
        echo "run apt-get update and try again, or put $2 on the PATH"
        exit 1
    }
    dpkg -x "$1"_*.deb "$1"
}

mkdir -p "$peers"
peers=$(cd "$peers" && pwd)
# Downloads land beside their place and are then renamed, so an interrupted one never looks finished.
scratch=$(mktemp -d "$peers/fetching.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

[ $# -gt 0 ] || set -- questdb victoria-metrics influxdb
for peer; do
    case $peer in
    questdb) fetch_questdb ;;
    victoria-metrics) fetch_from_debian victoria-metrics victoria-metrics ;;
    influxdb) fetch_from_debian influxdb influxd ;;
    prometheus)
        fetch_from_debian prometheus prometheus promtool
        fetch_from_debian prometheus-alertmanager amtool
        ;;
    *)
        echo "unknown peer $peer: choose questdb, victoria-metrics, influxdb or prometheus"
        exit 2
        ;;
    esac
done >&2
echo "$peers"
