# Compiles models with xla-aot, for GNU Make 4.3 or later. Describe the models, then include this file:
#
#     XLA_AOT_MODELS = mlp
#     mlp_MODULE = mlp.hlo               # by default, NAME.hlo; several are the entries of one model
#     mlp_FLAGS = --bind weights.npz     # for `xla-aot compile`
#     mlp_TARGET = cpu                   # the default, or cuda
#     mlp_IS_LINKED = yes                # with cuda: make an object and its header, as the CPU always does
#     include xla-aot.mk
#
# Each model then has NAME_DIR and NAME_MANIFEST, and if it is linked NAME_OBJECT and NAME_HEADER. Depend on the manifest
# for the whole artifact. Compile your program with XLA_AOT_CPPFLAGS, and link it with XLA_AOT_LDLIBS.
# A model's name must be a C identifier. XLA_AOT is the compiler, and XLA_AOT_DIR is where each NAME.aot goes.
#
# Rules of your own may make the module or the weights. For weights, add this so that they are made first:
#
#     $(mlp_MANIFEST) $(mlp_HEADER) $(mlp_OBJECT): weights.npz

ifeq ($(filter grouped-target,$(.FEATURES)),)
$(error xla-aot.mk needs GNU Make 4.3 or later)
endif

XLA_AOT ?= xla-aot
# Where the artifacts go.
XLA_AOT_DIR ?= .

XLA_AOT_CPPFLAGS = $(foreach model,$(XLA_AOT_MODELS),-I$($(model)_DIR))
XLA_AOT_LDLIBS = -lm $(if $(strip $(foreach model,$(XLA_AOT_MODELS),$(xla_aot_$(model)_emit))),-ldl )-lpthread

# Another version may have an earlier date, so it is not enough to be newer than the compiler.
xla_aot_identity := $(shell stat -L -c '%n %s %y' "$$(command -v $(XLA_AOT))" 2>/dev/null)
xla_aot_default_goal := $(.DEFAULT_GOAL)

define xla_aot_model
$1_MODULE ?= $1.hlo
$1_TARGET ?= cpu
$1_DIR := $$(XLA_AOT_DIR)/$1.aot
$1_MANIFEST := $$($1_DIR)/manifest.json
xla_aot_$1_emit := $$(and $$(filter-out cpu,$$($1_TARGET)),$$(filter yes,$$($1_IS_LINKED)),--emit obj)
ifneq ($$(filter cpu,$$($1_TARGET))$$(xla_aot_$1_emit),)
$1_OBJECT := $$($1_DIR)/$1.o
$1_HEADER := $$($1_DIR)/$1.h
endif

xla_aot_$1_command := $$(XLA_AOT) compile $$($1_MODULE) --name $1 --target $$($1_TARGET) $$(xla_aot_$1_emit) $$($1_FLAGS)
xla_aot_$1_record := $$(xla_aot_identity) $$(xla_aot_$1_command) .

$$($1_MANIFEST) $$($1_OBJECT) $$($1_HEADER) &: $$($1_MODULE)
	@rm -f $$($1_DIR)/make.command
	env -u XLA_FLAGS -u XLA_RNG_BIT_GENERATOR $$(xla_aot_$1_command) -o $$($1_DIR) --depfile $$($1_DIR)/make.d
	@printf '%s' '$$(subst ','\'',$$(xla_aot_$1_record))' >$$($1_DIR)/make.command

ifneq ($$(file <$$($1_DIR)/make.command),$$(xla_aot_$1_record))
$$($1_MANIFEST) $$($1_OBJECT) $$($1_HEADER): xla_aot_changed
endif

-include $$($1_DIR)/make.d
endef

$(foreach model,$(XLA_AOT_MODELS),$(eval $(call xla_aot_model,$(model))))

.PHONY: xla_aot_changed
xla_aot_changed:

.DEFAULT_GOAL := $(xla_aot_default_goal)
