# shellcheck shell=bash source=/dev/null
# Prints the variables three times, each ended by a NUL: before a conda set's activation scripts,
# after them, and after them once more where each variable that they set had a value before.
# That value is a mark with the variable's name, which shows where the scripts pass it on.
__dump() {
  local __name
  printf '\0%s\0' "--$1"
  for __name in $(compgen -e); do printf '%s=%s\0' "$__name" "${!__name}"; done
  printf '%s\0' --
}
__activate() {
  local __script
  for __script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    if [ -f "$__script" ]; then source "$__script"; fi
  done
  set +eu
}
__inherited=$1
shift
__dump before
(
  # Without a trap, Bash 5.2 lets a script's last command replace this subshell.
  trap : EXIT
  __activate
  __dump after
  compgen -e > "$TMPDIR/names"
)
while read -r __name; do
  [ -n "${!__name+set}" ] || export "$__name=$__inherited$__name@"
done < "$TMPDIR/names"
__activate > /dev/null 2>&1
__dump inheriting
