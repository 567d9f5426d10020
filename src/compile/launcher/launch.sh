# shellcheck shell=sh disable=SC2154
# The compilers' wrappers read this last of all, with the compiler's command in "$@". It either
# runs that through ccache and exits, or returns. mlstore puts the variables that it uses in front.

# nvcc runs other compilers, on files with random names.
[ -z "${MLSTORE_CALL-}" ] || return 0

compiles=false
is_cacheable=true
# ccache leaves these out of its hash, though they change the object.
unhashed="$1 $tools ${CCC_OVERRIDE_OPTIONS-} ${MACOSX_DEPLOYMENT_TARGET-} ${SDKROOT-} ${unseen-}"
for argument in "$PWD/" "$@"; do
  case $argument in
    -c | -dc | --compile | --device-c) compiles=true ;;
    -E | -M | -MM | -fsyntax-only) return 0 ;;
    # What a build system tries out has a new name each time, or takes no time.
    */CMakeScratch/* | */CMakeTmp/* | */meson-private/* | conftest.*) return 0 ;;
    */tools/cpp/empty.cc) return 0 ;;
    *-prefix-map=*) unhashed="$unhashed $argument" ;;
    # No preprocessor shows what these read. And ccache adds to the command that is recorded.
    *.[sS] | *.i | *.ii | *assembler | *cpp-output | -[fg]record-*) is_cacheable=false ;;
    # Macros that no code uses would count, and so would a file of flags or one that a flag names.
    -fdebug-macro) is_cacheable=false ;;
    @*) [ ! -s "${argument#@}" ] || is_cacheable=false ;;
    -[fm]*=*) [ ! -f "${argument#*=}" ] || is_cacheable=false ;;
  esac
done
$compiles || return 0

export MLSTORE_CALL="$own/calls/$$" MLSTORE_CALLS="$own"
export MLSTORE_REPLIES="$replies" MLSTORE_TOOLS="$system"
: > "$MLSTORE_CALL.state"
[ -n "$ccache" ] || is_cacheable=false
$is_cacheable || exec "$scripts/compile" "$@"

unset CCACHE_BASEDIR CCACHE_DEPEND CCACHE_NOHASHDIR CCACHE_HARDLINK CCACHE_FILECLONE
export CCACHE_CONFIGPATH=/dev/null CCACHE_DIR="$own/ccache" CCACHE_MAXSIZE=0 CCACHE_NOSTATS=1
export CCACHE_REMOTE_STORAGE="$earlier" CCACHE_COMPILERCHECK="string:$unhashed"
export CCACHE_PREFIX="$scripts/compile" CCACHE_PREFIX_CPP="$scripts/preprocess"
# Files of the store get a new change time whenever they are linked somewhere.
export CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
case $1 in *nvcc) export CCACHE_COMPILERTYPE=nvcc ;; esac
$may_hit || export CCACHE_RECACHE=1
# ccache first tries a short cut, which skips the preprocessor and so cannot notice a new header
# that hides an old one. Only the short cut hashes this variable, so it then misses.
export OBJCPLUS_INCLUDE_PATH="${OBJCPLUS_INCLUDE_PATH:+$OBJCPLUS_INCLUDE_PATH:}/nowhere/$circumstances"

"$ccache" "$@" || exit
read -r state < "$MLSTORE_CALL.state" || true
[ "$state" = compiled ] || printf . >> "$own/cached"
exit 0
