#!/bin/sh
# Compiles version.c against the environment's TensorFlow, and runs it with no variable set.
set -e
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
# shellcheck disable=SC2046 # The flags are separate words.
cc "$(dirname "$0")/version.c" $(pkg-config --cflags --libs tensorflow) -o "$folder/version"
env -i "$folder/version"
