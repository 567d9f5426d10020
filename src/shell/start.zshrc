# The /etc/zshrc of macOS puts the history in ZDOTDIR.
[[ ${HISTFILE-} == "$__mlstore_start"/* ]] && HISTFILE=${__mlstore_user:-$HOME}/${HISTFILE:t}
if [[ -n $__mlstore_user ]]; then ZDOTDIR=$__mlstore_user; else unset ZDOTDIR; fi
[[ -r ${ZDOTDIR:-$HOME}/.zshrc ]] && source "${ZDOTDIR:-$HOME}/.zshrc"
__mlstore_activate
__mlstore_mark() {
  [[ $PS1 == *"($MLSTORE_SHELL) "* ]] || PS1="($MLSTORE_SHELL) $PS1"
}
precmd_functions+=(__mlstore_mark)
