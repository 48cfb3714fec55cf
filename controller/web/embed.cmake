# Writes OUTPUT, which defines Assets() of assets.h with the bytes of FILES.
set(entries "")
foreach(file IN LISTS FILES)
  cmake_path(GET file FILENAME name)
  file(SIZE ${file} size)
  file(READ ${file} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
  string(APPEND entries "      {\"${name}\", {\"${bytes}\", ${size}}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"controller/web/assets.h\"

std::span<const gpuform::controller::Asset> gpuform::controller::Assets() {
  static constexpr Asset kAssets[] = {
${entries}  };
  return kAssets;
}
")
