# SPDX-License-Identifier: MIT OR Apache-2.0
# The kselftests: one program for each src/bin/NAME.rs, src/bin/NAME/ and NAME.c.
#
#   KERNEL_SOURCE  a Linux source tree, for lib.mk and kselftest.h
#   RUST_TARGET    with CROSS_COMPILE, to build for another machine
#   TESTS          the programs to build; by default, all
#   DEBUG_KERNEL   if set, all includes those that need a debug kernel
#   DELAYS         if set, the library delays in the windows of its lock-free protocols

KERNEL_SOURCE ?= /lib/modules/$(shell uname -r)/source
RUST_TARGET ?= $(shell rustc --print host-tuple)
CARGO_TARGET_DIR ?= $(abspath ../build/target)

rust_tests := $(basename $(notdir $(wildcard src/bin/*)))
c_tests := $(basename $(wildcard *.c))
all_tests := $(sort $(rust_tests) $(c_tests))
debug_tests := nomem
unknown := $(filter-out $(all_tests),$(TESTS))
$(if $(unknown),$(error there is no test named $(unknown); there are: $(all_tests)))
$(foreach name,$(filter $(c_tests),$(rust_tests)),$(error rename $(name).c or src/bin/$(name).rs))

TEST_GEN_PROGS := $(or $(TESTS),$(filter-out $(if $(DEBUG_KERNEL),,$(debug_tests)),$(all_tests)))
TEST_GEN_FILES := $(if $(filter ctl,$(TEST_GEN_PROGS)),vschedctl)
rust_progs := $(filter $(rust_tests),$(TEST_GEN_PROGS))

CFLAGS += -O2 -Wall -Wextra -Werror -Wno-unused-parameter -I../uapi
LDFLAGS += -static -pthread
LOCAL_HDRS += $(wildcard *.h ../uapi/*.h)
OUTPUT ?= $(abspath ../build/tests)
$(shell mkdir -p $(OUTPUT))

include $(KERNEL_SOURCE)/tools/testing/selftests/lib.mk

$(addprefix $(OUTPUT)/,$(rust_progs)): $(OUTPUT)/%: cargo
	$(Q)cp $(CARGO_TARGET_DIR)/$(RUST_TARGET)/release/$* $@

$(OUTPUT)/vschedctl: cargo
	$(Q)cargo build --release --target $(RUST_TARGET) -p vschedctl
	$(Q)cp $(CARGO_TARGET_DIR)/$(RUST_TARGET)/release/vschedctl $@

.PHONY: cargo
cargo:
	$(Q)cargo build --release --target $(RUST_TARGET) $(addprefix --bin ,$(rust_progs)) \
		$(if $(DELAYS),--features vsched-vdso/delays)
