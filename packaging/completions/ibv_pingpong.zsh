#compdef ibv_pingpong ibv_rc_pingpong ibv_uc_pingpong ibv_ud_pingpong ibv_srq_pingpong ibv_xsrq_pingpong
# The flags come from each command's own help.

local -a command=($words[1]) choices

if [[ $service == ibv_pingpong ]]; then
    if ((CURRENT == 2)); then
        compadd -- rc uc ud srq xrc serve mesh doctor selftest sim --help --version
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

case $words[CURRENT-1] in
-d | --ib-dev)
    choices=(/sys/class/infiniband/*(N:t))
    [[ $command[2] == selftest || $LD_PRELOAD == *libsim0* ]] && choices+=(sim0)
    ;;
-m | --mtu) choices=(256 512 1024 2048 4096) ;;
--op) choices=(send write read fetch-add compare-swap) ;;
--adapter) choices=(list $($command --adapter list | sed -nE 's/^([a-z0-9_-]+): .*/\1/p')) ;;
--hostfile | --baseline | --report | --prometheus)
    _files
    return
    ;;
--link) choices=(ib roce) ;;
--port-state) choices=(active down init armed) ;;
*)
    if [[ $PREFIX != -* ]]; then
        _hosts
        return
    fi
    choices=($($command --help 2>/dev/null | sed -nE 's/^ {2,8}(-., )?(--[a-z_0-9-]+).*/\2/p'))
    ;;
esac
compadd -a choices
