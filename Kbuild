# SPDX-License-Identifier: GPL-2.0

# An external build has no Kconfig run to set this.
CONFIG_VSCHED ?= m

obj-$(CONFIG_VSCHED) := vsched.o
vsched-y := vsched_mod.o kmod/helpers.o vsched_vdso.o

targets += vsched_uapi.o vsched_vdso.o kmod/helpers_generated.rs vdso/image.o vdso/vsched.so
clean-files += libvsched_uapi.rmeta libvsched_vdso.rmeta

# Nor does anything else see to it that the kernel and the compiler suit.
ifdef KBUILD_EXTMOD
PHONY += vsched-check-kernel
vsched-check-kernel:
	$(Q)$(CONFIG_SHELL) $(src)/scripts/check-kernel $(objtree)

$(addprefix $(obj)/,$(vsched-y) vsched_uapi.o kmod/helpers_generated.rs): | vsched-check-kernel
endif

# The crates that the module shares with user space.

quiet_cmd_vsched_crate = $(RUSTC_OR_CLIPPY_QUIET) L $@
      cmd_vsched_crate = $(RUSTC_OR_CLIPPY) $(crate_flags) --sysroot=/dev/null \
	-L $(objtree)/rust -L $(obj) --crate-type rlib --crate-name $(basename $(@F)) \
	--emit=dep-info=$(depfile),obj=$@,metadata=$(@D)/lib$(basename $(@F)).rmeta \
	--out-dir $(@D) $< $(crate_objtool)

$(obj)/vsched_uapi.o: private crate_flags = $(rust_flags)
$(obj)/vsched_uapi.o: $(src)/uapi/src/lib.rs FORCE
	+$(call if_changed_dep,vsched_crate)

$(obj)/vsched_vdso.o: private crate_flags = $(rust_flags) --extern vsched_uapi
$(obj)/vsched_vdso.o: private crate_objtool = $(cmd_objtool)
$(obj)/vsched_vdso.o: $(src)/vdso/src/lib.rs $(obj)/vsched_uapi.o FORCE
	+$(call if_changed_dep,vsched_crate)

# The image: the same core again, as position-independent code for user space.

kernel_only := -Crelocation-model=% -Ccode-model=% -Copt-level=% -Cdebug% -g -Coverflow-checks=% \
	-Cforce-frame-pointers=% -Zsanitizer% -Zfunction-return=% -Zpatchable-function-entry=% \
	-Zdwarf-version=% -Ctarget-feature=+retpoline% -Zretpoline%

$(obj)/vdso/image.o: private crate_flags = $(filter-out $(kernel_only),$(KBUILD_RUSTFLAGS)) \
	-Crelocation-model=pic -Ccode-model=small -Copt-level=3 -Cdebug-assertions=n \
	-Zfunction-sections=y --cfg vsched_image --extern vsched_uapi
$(obj)/vdso/image.o: $(src)/vdso/src/lib.rs $(obj)/vsched_uapi.o FORCE
	+$(call if_changed_dep,vsched_crate)

quiet_cmd_vsched_image = VDSO    $@
      cmd_vsched_image = $(LD) $(KBUILD_LDFLAGS) -shared -soname vsched.so --no-undefined \
	-Bsymbolic --gc-sections --hash-style=both --build-id=sha1 -z max-page-size=4096 \
	-T $(real-prereqs) -o $@; \
	if $(READELF) -r $@ | grep R_; then echo "$@: relocations are not allowed" >&2; false; fi

$(obj)/vdso/vsched.so: $(src)/vdso/image.lds $(obj)/vdso/image.o FORCE
	$(call if_changed,vsched_image)

# The module.

quiet_cmd_vsched_bindgen = BINDGEN $@
      cmd_vsched_bindgen = $(BINDGEN) $< -o $@ --use-core --ctypes-prefix kernel::ffi \
	--no-doc-comments --allowlist-function 'vsched_.*' --no-recursive-allowlist -- -D__BINDGEN__

$(obj)/kmod/helpers_generated.rs: $(src)/kmod/helpers.h FORCE
	$(call if_changed,vsched_bindgen)

RUSTFLAGS_vsched_mod.o := -L $(obj) --extern vsched_uapi --extern vsched_vdso
$(obj)/vsched_mod.o: export VSCHED_OBJ := $(abspath $(obj))
$(obj)/vsched_mod.o: $(obj)/vsched_vdso.o $(obj)/vdso/vsched.so $(obj)/kmod/helpers_generated.rs
