# make && python3 -m http.server; then open http://localhost:8000
#
# The model is that of ../embed. Linking it takes a clang with wasm-ld and wasi-libc.

WASM_CC ?= clang

XLA_AOT_DIR = build
XLA_AOT_MODELS = mlp
mlp_MODULE = ../embed/mlp.hlo
mlp_FLAGS = --bind ../embed/weights.npz --triple wasm32-wasi --emit shared-lib --cc $(WASM_CC)
include ../../rules/xla-aot.mk

.PHONY: all clean
all: $(mlp_MANIFEST)

clean:
	$(RM) -r build
