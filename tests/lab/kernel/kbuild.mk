# The Makefile of a simulated kernel's build folder: `make -C FOLDER M=SOURCE [modules|clean]`.
include $(M)/Makefile
release := $(file <include/config/kernel.release)

modules: $(obj-m:%.o=$(M)/%.ko)

%.ko: %.c
	$(CC) -c -I include $(ccflags-y) '-DKBUILD_MODNAME="$(subst -,_,$(notdir $*))"' \
	  '-DKERNEL_RELEASE="$(release)"' $< -o $@

clean:
	rm -f $(M)/*.ko
