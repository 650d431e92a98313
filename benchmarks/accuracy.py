"""The default model against Chronos-2 on 21 real series, and on their daily peaks."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from held_out import parse_data_directory


def main() -> None:
    """Run the evaluation scripts that are stored beside the data."""
    script_directory = parse_data_directory(__doc__).resolve().parent / "yardstick"
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as output_directory:
        for script in ("run_product.py", "score.py", "score_peaks.py"):
            command = [
                sys.executable,
                script_directory / script,
                Path(output_directory, "feedercast"),
            ]
            subprocess.run(command, check=True, env=os.environ | {"PATH": search_path})


if __name__ == "__main__":
    main()
