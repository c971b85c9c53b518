# Completes opscope's arguments in bash. The program itself says what fits.

_opscope() {
    local word kind typed=() current=${COMP_WORDS[COMP_CWORD]}
    # bash makes three words of --option=value.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == = ]] || typed+=("$word")
    done
    [[ $current != = ]] || current=
    COMPREPLY=()
    {
        read -r kind
        while IFS=$'\t' read -r word _; do
            [[ $word != "$current"* ]] || COMPREPLY+=("$word")
        done
    } < <("${1/#\~\//$HOME/}" --complete "${typed[@]}" "$current" 2>/dev/null)
    case $kind in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    esac
}

complete -F _opscope opscope
