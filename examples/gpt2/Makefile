# make run, or make compare to check the tokens and the speed against JAX's. See README.md.

PYTHON = python3
PROMPT = Alan Turing theorized that computers would one day become
COUNT = 100
# In tokens, and at most the CONTEXT of model.py.
LONGEST_PROMPT = 256
CFLAGS = -O2 -Wall -Wextra

XLA_AOT_DIR = build
XLA_AOT_MODELS = gpt2
gpt2_MODULE = build/prefill.jax build/decode.jax
gpt2_FLAGS = --bind build/model.safetensors --dim n=1..$(LONGEST_PROMPT)
include ../../rules/xla-aot.mk

build/generate: generate.c tokenizer.c tokenizer.h $(gpt2_HEADER) $(gpt2_OBJECT)
	$(CC) $(XLA_AOT_CPPFLAGS) $(CFLAGS) $(filter %.c %.o,$^) $(XLA_AOT_LDLIBS) -o $@

$(gpt2_MODULE) &: export_gpt2.py model.py
	$(PYTHON) export_gpt2.py build

# Through the environment, so that the shell leaves the prompt's characters alone.
export PROMPT

.PHONY: run compare clean
run: build/generate
	build/generate build/vocabulary.bin "$$PROMPT" $(COUNT)

compare: build/generate
	build/generate build/vocabulary.bin "$$PROMPT" $(COUNT) >build/xla-aot.txt
	$(PYTHON) reference.py "$$PROMPT" $(COUNT) >build/jax.txt
	diff build/jax.txt build/xla-aot.txt
	@echo "The tokens are the same."

clean:
	$(RM) -r build
