# Run with: luigi --module tasks Metagenomics --config metagenomics.yml
# Paths are relative to this file. For each database that is missing, a run prints the command that downloads it.

samples: reads                # a folder, glob or s3:// prefix to pair up, or a sheet like samples.csv
# exclude: [blank]            # samples to leave out of the tables

stages: all                   # or `cleaning`, or `taxonomy`; these need fewer tools and databases
tools: path                   # `containers` runs pinned images under Apptainer, Podman or Docker

kneaddata:
  reference_db: db/human      # the host's Bowtie 2 index or FASTA file, or a list; `none` for soil or water
  options: []                 # passed through, such as [--sequencer-source, TruSeq3]

metaphlan:
  database: db/metaphlan

humann:
  nucleotide_database: db/chocophlan
  protein_database: db/uniref

# regroup:                    # gene families by EC number and KEGG orthologue
#   ec: db/utility_mapping/map_level4ec_uniref90.txt.gz
#   ko: db/utility_mapping/map_ko_uniref90.txt.gz

# upload: s3://bucket/study   # clean reads and tables; host reads are never uploaded
