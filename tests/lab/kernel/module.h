/* What a module of the simulated kernel is made of: an object file with the sections that the real
 * modinfo and depmod read. kbuild.mk defines KBUILD_MODNAME and KERNEL_RELEASE. */
#pragma once

#define JOIN_NAMES(first, second) first##second
#define NUMBERED(name, number) JOIN_NAMES(name, number)
#define IN_SECTION(name, text)                     \
  static const char NUMBERED(entry, __COUNTER__)[] \
      __attribute__((section(name), used, aligned(1))) = text

#define MODULE_INFO(field, text) IN_SECTION(".modinfo", #field "=" text)
/* Its default takes the place of its description. */
#define MODULE_PARAMETER(name, initial) MODULE_INFO(parm, #name ":" #initial)
#define EXPORT_SYMBOL(name) IN_SECTION("__ksymtab_strings", #name)

MODULE_INFO(name, KBUILD_MODNAME);
MODULE_INFO(vermagic, KERNEL_RELEASE " SMP preempt mod_unload modversions ");
