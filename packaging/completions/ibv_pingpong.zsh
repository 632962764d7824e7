#compdef ibv_pingpong ibv_rc_pingpong ibv_uc_pingpong ibv_ud_pingpong ibv_srq_pingpong ibv_xsrq_pingpong
# The options and their values come from each command's own help.

local -a command=($words[1]) choices

if [[ $service == ibv_pingpong ]]; then
    if ((CURRENT == 2)); then
        compadd -- rc uc ud srq xrc srd serve mesh report doctor selftest sim --help --version
        return
    fi
    command+=($words[2])
fi

local dashes=$words[(i)--]
if [[ $command[2] == sim ]] && ((dashes < CURRENT)); then
    shift $dashes words
    ((CURRENT -= dashes))
    _normal
    return
fi

local previous=$words[CURRENT-1] help=$($command --help 2>/dev/null) value
# This is what the help calls the value of the previous option, if that takes one.
[[ $previous =~ '^-[-[:alnum:]_]+$' ]] &&
    value=$(sed -nE "s/^ {2,8}(${previous}, --[-a-z_]+|(-., )?${previous})[ =]([^ ]+).*/\3/p" <<<$help)
# The drop-ins' help is in the originals' form, which lists no choices.
[[ $previous == (-m|--mtu) ]] && value='256|512|1024|2048|4096'

case $value in
DEV | '<dev>')
    choices=(/sys/class/infiniband/*(N:t))
    [[ $command[2] == selftest || $LD_PRELOAD == *libsim0* ]] && choices+=(sim0)
    ;;
FILE)
    _files
    return
    ;;
'NAME|list') choices=(list $($command --adapter list | sed -nE 's/^([a-z0-9_-]+): .*/\1/p')) ;;
*'|'*) choices=($(tr '|' '\n' <<<$value | grep -v '[[:upper:]]')) ;;
*)
    if [[ $PREFIX != -* ]]; then
        if [[ $command[2] == report ]]; then _files; else _hosts; fi
        return
    fi
    choices=($(sed -nE 's/^ {2,8}(-., )?(--[a-z_0-9-]+).*/\2/p' <<<$help))
    ;;
esac
compadd -a choices
