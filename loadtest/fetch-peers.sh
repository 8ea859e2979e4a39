#!/bin/sh
# Fetches the peers that `penstock-loadtest bench` races, once, and prints the folder that holds them:
#
#     peers=$(loadtest/fetch-peers.sh) && penstock-loadtest bench --peers-dir "$peers"
#
# Name a peer (questdb, victoria-metrics) to fetch that one alone. Nothing is installed or started.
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

fetch_victoria_metrics() {
    if installed=$(command -v victoria-metrics); then
        [ "$installed" = "$peers/victoria-metrics" ] || ln -sf "$installed" "$peers/victoria-metrics"
    elif [ ! -x "$peers/victoria-metrics" ]; then
        need apt-get "VictoriaMetrics yourself, as victoria-metrics on the PATH"
        echo "Fetching VictoriaMetrics"
        apt-get -qq download victoria-metrics || {
            echo "run apt-get update and try again, or put victoria-metrics on the PATH"
            exit 1
        }
        dpkg -x victoria-metrics_*.deb unpacked
        mv unpacked/usr/bin/victoria-metrics "$peers/"
    fi
}

mkdir -p "$peers"
peers=$(cd "$peers" && pwd)
# Downloads land beside their place and are then renamed, so an interrupted one never looks finished.
scratch=$(mktemp -d "$peers/fetching.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

[ $# -gt 0 ] || set -- questdb victoria-metrics
for peer; do
    case $peer in
    questdb) fetch_questdb ;;
    victoria-metrics) fetch_victoria_metrics ;;
    *)
        echo "unknown peer $peer: choose questdb or victoria-metrics"
        exit 2
        ;;
    esac
done >&2
echo "$peers"
