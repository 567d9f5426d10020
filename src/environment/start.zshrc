# The /etc/zshrc of macOS puts the history in ZDOTDIR. Terminal.app has copied that name by now, and
# adds each session's history to that file at its end.
[[ ${HISTFILE-} == "$__mlstore_start"/.zsh_history ]] && HISTFILE=${__mlstore_user:-$HOME}/.zsh_history
if [[ ${SHELL_SESSION_HISTFILE_SHARED-} == "$__mlstore_start"/* ]]; then
  SHELL_SESSION_HISTFILE_SHARED=${__mlstore_user:-$HOME}/${SHELL_SESSION_HISTFILE_SHARED:t}
fi
if [[ -n $__mlstore_user ]]; then ZDOTDIR=$__mlstore_user; else unset ZDOTDIR; fi
[[ -r ${ZDOTDIR:-$HOME}/.zshrc ]] && source "${ZDOTDIR:-$HOME}/.zshrc"
__mlstore_activate
__mlstore_mark() {
  [[ $PS1 == *"($MLSTORE_SHELL) "* ]] || PS1="($MLSTORE_SHELL) $PS1"
}
precmd_functions+=(__mlstore_mark)
