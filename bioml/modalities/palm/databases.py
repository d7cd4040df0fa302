"""Public palm databases, by the names of their files."""

from bioml.data.layouts import by_names

LAYOUTS = (
    by_names("PolyU Palmprint", r"PolyU_(\d+)_\d+", lambda m: {"subject": m[1]}),
    by_names(
        "PolyU Palmprint II",
        r"PolyU_(\d+)_([FS])_\d+",
        lambda m: {"subject": m[1], "session": "1" if m[2] in "Ff" else "2"},
    ),
    by_names(
        "Tongji Contactless Palmprint",
        r"session([12])/(\d{5})",
        lambda m: {"subject": f"{(int(m[2]) - 1) // 10:03}", "session": m[1]},
    ),
    by_names(
        "PolyU Multispectral Palmprint",
        r"(\d{4})/([12])_0[1-6](?:_s)?",
        lambda m: {"subject": m[1], "session": m[2]},
    ),
    by_names(
        "IIT Delhi Touchless Palmprint",
        r"(left|right)(?: +hand)?/(\d{3})_\d+",
        lambda m: {"subject": f"{m[2]}-{m[1].lower()}", "person": m[2]},
    ),
)
