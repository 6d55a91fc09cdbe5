import re
from pathlib import Path

import pytest
import stepwatch

PACKAGE = Path(stepwatch.__file__).parent
ON_EVERY_MACHINE = re.compile(r"(ld-linux.*|linux-vdso|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")


@pytest.mark.skipif((PACKAGE / "bin/stepwatch").is_symlink(), reason="this package is a build folder's, not pip's")
def test_the_installed_package_needs_only_the_c_and_cpp_runtimes_and_has_its_types(work):
    (extension,) = PACKAGE.glob("_native.*.so")
    for binary in (extension, PACKAGE / "bin/stepwatch"):
        loaded = re.findall(r"^\s*(\S+)(?: => (\S+))?", work.call("ldd", binary).stdout, re.MULTILINE)
        assert "libc.so.6" in dict(loaded)
        outside = [name for name, path in loaded if Path(path).resolve().parent != PACKAGE.resolve() / "lib"]
        assert [name for name in outside if not ON_EVERY_MACHINE.match(Path(name).name)] == []
    assert (PACKAGE / "py.typed").exists()
    assert "class Connection" in (PACKAGE / "_native.pyi").read_text()
