# Completes opscope's arguments in fish. The program itself says what fits.

function __opscope_complete
    set -l typed (commandline -opc)
    set -l current (commandline -ct)
    set -l option ''
    if string match -q -- '--*=*' "$current"
        set -l parts (string split -m 1 = -- $current)
        set -a typed $parts[1]
        set option $parts[1]=
        set current $parts[2]
    end
    set -l program (string replace -r '^~/' $HOME/ -- $typed[1])
    set -l answer ($program --complete $typed[2..] "$current" 2>/dev/null)
    set -l fitting $answer[2..]
    switch "$answer[1]"
        case files
            set fitting (__fish_complete_path "$current")
        case folders
            set fitting (__fish_complete_directories "$current")
    end
    string join \n -- $option$fitting
end

complete -c opscope -f -a '(__opscope_complete)'
