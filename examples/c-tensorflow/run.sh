#!/bin/sh
# run.sh [version|add]: compiles that program against the environment's TensorFlow, and runs it with
# no variable set.
set -e
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
# shellcheck disable=SC2046 # The flags are separate words.
cc "$(dirname "$0")/${1:-version}.c" $(pkg-config --cflags --libs tensorflow) -o "$folder/program"
env -i "$folder/program"
