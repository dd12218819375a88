# zsh -f press-tab.zsh DIR LINE: types LINE and a tab into a zsh that works in DIR and has the
# completions there, and prints what the line has become.
cd $1
zmodload zsh/zpty
TERM=dumb zpty shell zsh -f -i
zpty -w shell 'fpath=($PWD $fpath); autoload compinit; compinit -D -u; bindkey -e
finish() { print -rn -- $BUFFER >line; exit }; zle -N finish; bindkey ^T finish; PS1=RE${:-}ADY'
zpty -r shell output '*READY*'
zpty -w -n shell $2$'\t\C-t'
zpty -r shell >/dev/null
cat line
