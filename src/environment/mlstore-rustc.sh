#!/bin/sh
# Runs rustc with run paths: to all folders of `always`, and those of `linked` that it links from.
always='@ALWAYS@'
linked='@LINKED@'
store='@STORE@'

# A build script that cargo has not run again still names the folders of an earlier lock.
for argument do
  case $argument in
    native="$store"/* | all="$store"/* | -L"$store"/*)
      prefix=${argument#*"$store"/}
      prefix=${prefix%%/*}
      case $always:$linked:$PATH:${PKG_CONFIG_PATH-}:${CMAKE_PREFIX_PATH-} in
        *"$prefix"*) ;;
        *)
          echo "warning: a build script still links a build of \`${prefix#*-}\`" \
            "that this environment does not have" >&2
          echo "hint: run \`cargo clean\`, and build again" >&2 ;;
      esac ;;
  esac
done

is_dynamic=true
previous=
for argument do
  case $previous$argument in
    *+crt-static* | -Clinker=*lld | -Clinker-flavor=*ld* | -Clink-arg*=-static*) is_dynamic=false ;;
    --target*-linux-gnu* | --target*-apple-darwin) ;;
    --target?*) is_dynamic=false ;;
  esac
  case $argument in
    -C | --target) previous=$argument ;;
    *) previous= ;;
  esac
done

if $is_dynamic; then
  set -f
  IFS=:
  for folder in $linked; do
    for argument do
      case $argument in
        native="$folder" | -L"$folder" | "$folder" | all="$folder")
          always=$always:$folder
          break ;;
      esac
    done
  done
  for folder in $always; do
    [ -z "$folder" ] || set -- "$@" "-Clink-arg=-Wl,-rpath,$folder"
  done
fi
exec ${MLSTORE_USER_RUSTC_WRAPPER:+"$MLSTORE_USER_RUSTC_WRAPPER"} "$@"
