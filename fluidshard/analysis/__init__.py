"""Power spectra and PDFs, computed block by block."""
