# SPDX-License-Identifier: GPL-2.0-only
# Completion for qlbadm. Commands, flags and choices come from its help, so none can go stale.
# shellcheck shell=bash

_qlbadm_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]#=}")
}

_qlbadm_offer_files() {
	compopt -o filenames 2>/dev/null
	_qlbadm_offer -f
}

# _qlbadm_offer_names service, or: backend [SERVICE]
_qlbadm_offer_names() {
	_qlbadm_offer -W "$("$program" show ${2:+"$2"} 2>/dev/null | sed -n "s/^ *$1: //p")"
}

# _qlbadm_flag_help FLAG [WORD...]: what follows the flag in a command's help
_qlbadm_flag_help() {
	"$program" "${@:2}" --help 2>/dev/null | awk -v flag="$1" '$1 == flag && sub(/^ *[^ ]+/, "")'
}

_qlbadm_flag_value() {
	local command=("${words[@]}") choices='(  |: )([a-z0-9, -]+) or ([a-z0-9-]+)$' help

	[[ $1 == --format ]] && command=(layout add)
	help=$(_qlbadm_flag_help "$1" "${command[@]}")
	case $1$help in
	--service\ *) _qlbadm_offer_names service ;;
	--backend\ *) _qlbadm_offer_names backend "${words[length]-}" ;;
	"$1 FILE "*) _qlbadm_offer_files ;;
	*,...*) ;;
	*) [[ $help =~ $choices ]] && _qlbadm_offer -W "${BASH_REMATCH[2]//,/} ${BASH_REMATCH[3]}" ;;
	esac
}

_qlbadm_argument() {
	local first=service

	[[ " ${COMP_WORDS[*]} " == *" --all "* ]] && first=backend
	case "${words[*]:0:length}:$((${#words[@]} - length))" in
	backend\ *:0) _qlbadm_offer_names "$first" ;;
	show:1) _qlbadm_offer_names backend "${words[1]}" ;;
	apply:0 | start:0 | import\ *:0 | key\ *:0) _qlbadm_offer_files ;;
	backend\ add:1 | ipvs\ *:0 | xdp\ *:0) ;;
	backend\ *:1 | cid\ encode:1 | cid\ publish:2) _qlbadm_offer_names backend "${words[2]}" ;;
	*\ *:0 | show:0 | explain:0 | ready:0 | flows:0 | monitor:0) _qlbadm_offer_names service ;;
	esac
}

_qlbadm() {
	local program=${COMP_WORDS[0]} words=() length=1 flag='' word

	# Bash splits at "=" and ":", so a flag's value may be several words.
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		case $word in
		--*) flag=; [[ $(_qlbadm_flag_help "$word" "${words[@]}") != \ [A-Z]* ]] || flag=$word ;;
		:) flag=$word ;;
		=) ;;
		*) [[ $flag ]] || words+=("$word"); flag= ;;
		esac
	done
	[[ ${words[0]-} == @(service|backend|layout|key|cid|import|ipvs|xdp) ]] && length=2

	COMPREPLY=()
	if [[ $flag ]]; then
		_qlbadm_flag_value "$flag"
	elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
		_qlbadm_offer -W "$("$program" "${words[@]:0:length}" --help 2>/dev/null |
			sed -n 's/^  \(--[a-z-]*\).*/\1/p') --help"
	elif ((${#words[@]} < length)); then
		_qlbadm_offer -W "$("$program" "${words[@]}" --help |
			awk -v n=$((${#words[@]} + 1)) '/^Flags/ { exit } /^  / && !seen[$n]++ { print $n }')"
	else
		_qlbadm_argument
	fi
}

complete -F _qlbadm qlbadm
