#!/bin/sh
# Makes sure of Java 17 or later: the machine's own, or else conda-forge's in the folder $1.
set -eu

version_of() { "$1" -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p'; }

for java in "$1/lib/jvm/bin/java" "${JAVA_HOME:+$JAVA_HOME/bin/}java"; do
    version=$(version_of "$java")
    [ "${version:-0}" -ge 17 ] && exit 0
done

for conda in micromamba mamba conda; do
    if command -v "$conda" >/dev/null; then
        echo "There is no Java 17 or later, so $conda is getting one from conda-forge."
        "$conda" create --quiet --yes --prefix "$PWD/$1" --override-channels --channel conda-forge openjdk=17 && exit 0
    fi
done

if command -v brew >/dev/null; then install="brew install --cask temurin@17"
elif command -v dnf >/dev/null; then install="sudo dnf install java-17-openjdk-headless"
else install="sudo apt install openjdk-17-jre-headless"
fi
echo "Spark needs Java 17 or later. Run this, and then make again: $install" >&2
exit 1
