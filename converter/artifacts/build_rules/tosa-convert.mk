# $(eval $(call tosa_convert,NAME,MODEL,FOLDER,OPTIONS[,runtime]))
#
# Converts MODEL into FOLDER, and again whenever it, a file that it reads or an option changes. Sets NAME_SOURCES,
# the files to compile or link, and NAME_HEADER. Put options that hold a comma in a variable.
# With threads or OpenCL, give `runtime`, and link with NAME_LIBS.

ifeq ($(filter grouped-target,$(.FEATURES)),)
$(error tosa-convert.mk needs GNU Make 4.3 or later)
endif

TOSA_CONVERT ?= tosa-convert

# The kinds that the options emit, and the suffix of the one to build.
tosa_kinds = $(patsubst --emit=%,%,$(filter --emit=%,$(subst --emit ,--emit=,$(strip $1))))
tosa_suffix = $(if $(filter c,$(or $(call tosa_kinds,$1),c)),c,$(if $(filter obj,$(call tosa_kinds,$1)),o,ll))
# The libraries that a manifest lists. It exists only once a recipe runs.
tosa_libs = $(shell tr -d ' \n' < $1 | sed 's/.*"libraries":\[\([^]]*\)].*/\1/; s/"\([^"]*\)",*/-l\1 /g')

define tosa_convert
tosa_goal := $$(.DEFAULT_GOAL)
$1_COMMAND := $2 -o $3 --name $1 $4
$1_HEADER := $3/$1.h
$1_SOURCES := $3/$1.$(call tosa_suffix,$4) $(if $(filter --self-test,$4),$3/$1_self_test.c)$(if $5, $3/$1_runtime.c)
$1_LIBS = $$(call tosa_libs,$3/$1.json)

$$($1_SOURCES) $$($1_HEADER) $3/$1.json &: $2 $3/$1.options $(if $(wildcard $3/$1.d),,tosa_always)
	$$(TOSA_CONVERT) $$($1_COMMAND) --one-file --depfile $3/$1.d
-include $(wildcard $3/$1.d)

# This file changes only when the options do.
$3/$1.options: tosa_always
	@mkdir -p $3; printf '%s\n' $$($1_COMMAND) | cmp -s - $$@ || printf '%s\n' $$($1_COMMAND) > $$@

.PHONY: tosa_always
.DEFAULT_GOAL := $$(tosa_goal)
endef
