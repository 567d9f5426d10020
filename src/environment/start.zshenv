__mlstore_start=$ZDOTDIR
__mlstore_activate() {
  eval "$("$MLSTORE_PROGRAM" __activate zsh)"
  unset MLSTORE_ACTIVATE MLSTORE_PROGRAM MLSTORE_USER_ZDOTDIR __mlstore_start __mlstore_user
}
if [[ -n ${MLSTORE_USER_ZDOTDIR-} ]]; then ZDOTDIR=$MLSTORE_USER_ZDOTDIR; else unset ZDOTDIR; fi
[[ -r ${ZDOTDIR:-$HOME}/.zshenv ]] && source "${ZDOTDIR:-$HOME}/.zshenv"
if [[ -o interactive && -o rcs ]]; then
  __mlstore_user=${ZDOTDIR-}
  ZDOTDIR=$__mlstore_start
else
  __mlstore_activate
fi
