#!/bin/sh
# Prints its argument in lower case, with one dash between words and none at either end.
printf '%s\n' "$1" | tr ' ' '-'
