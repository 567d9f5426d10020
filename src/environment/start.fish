$MLSTORE_PROGRAM __activate fish | source
set -e MLSTORE_ACTIVATE
set -e MLSTORE_PROGRAM
if status is-interactive; and functions -c fish_prompt __mlstore_user_prompt
    function __mlstore_return
        return $argv[1]
    end
    function fish_prompt
        set -l last $status
        printf '(%s) ' $MLSTORE_SHELL
        __mlstore_return $last
        __mlstore_user_prompt
    end
end
