"""Writes a small random model to the folder in the first argument, and prints its greedy answer to the second."""

import json
import sys

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

folder, prompt, length = sys.argv[1], sys.argv[2], int(sys.argv[3])

letters = ["</s>", *map(chr, range(33, 127)), "Ġ"]
core = Tokenizer(models.BPE({letter: at for at, letter in enumerate(letters)}, []))
core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
core.decoder = decoders.ByteLevel()
# It adds nothing to a message, so that every API gives the model the same prompt.
template = "{% for message in messages %}{{ message['content'] }}{% endfor %}"
tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", chat_template=template)

torch.manual_seed(0)
# Weights this large make each token depend on the whole prompt, so wrong KV shows in the answer.
config = LlamaConfig(
    vocab_size=len(letters),
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=2,
    max_position_embeddings=512,
    initializer_range=0.3,
    bos_token_id=None,
    eos_token_id=0,
)
model = LlamaForCausalLM(config)
model.save_pretrained(folder)
tokenizer.save_pretrained(folder)

ids = tokenizer(prompt, return_tensors="pt").input_ids
answer = model.generate(ids, max_new_tokens=length, do_sample=False)[0, ids.shape[1] :]
print(json.dumps(tokenizer.decode(answer)))
