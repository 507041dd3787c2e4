#!/bin/sh
# Prepares Alpaca's rows of "instruction", "input" and "output" from the command line, and trains
# on them. The model is a tiny one with random weights, so that a CPU will do, unless --pretrained
# is given. MODEL names another model, and TOKENS another size of pack.
#
#     sh examples/alpaca.sh alpaca_data.json build/alpaca
#     TOKENS=4096 sh examples/alpaca.sh alpaca_data.json build/alpaca --pretrained
set -eu

source=${1:?name the file of Alpaca rows}
folder=${2:?name a folder for the packs and the model}
shift 2
model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
chat=user=instruction,input,assistant=output

# Look first: the model learns only the text that is marked.
feedmill head "$source" -n 2 --to-chat $chat --tokenize messages --model "$model" --decode

feedmill pack "$source" "$folder/packs" --to-chat $chat --tokenize messages --model "$model" \
    --capacity input_ids="${TOKENS:-2048}" --overwrite

feedmill inspect "$folder/packs"

python "$(dirname "$0")/train_chats.py" "$folder/packs" "$folder" --model "$model" "$@"
