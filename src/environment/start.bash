# shellcheck shell=bash source=/dev/null
if [[ $- == *i* ]]; then
  [[ -r ~/.bashrc ]] && source ~/.bashrc
  # Prompt tools write PS1 anew before each prompt, so the mark goes on last.
  __mlstore_mark() {
    local status=$?
    [[ $PS1 == *"($MLSTORE_SHELL) "* ]] || PS1="($MLSTORE_SHELL) $PS1"
    return $status
  }
  PROMPT_COMMAND+=$'\n__mlstore_mark'
elif [[ -n ${MLSTORE_USER_BASH_ENV-} ]]; then
  export BASH_ENV=$MLSTORE_USER_BASH_ENV
  source "$BASH_ENV"
else
  unset BASH_ENV
fi
eval "$("$MLSTORE_PROGRAM" __activate bash)"
unset MLSTORE_ACTIVATE MLSTORE_PROGRAM MLSTORE_USER_BASH_ENV
